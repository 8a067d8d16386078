"""What the web page and the backtest report show: the sentence, the charts and the comparison of methods."""
