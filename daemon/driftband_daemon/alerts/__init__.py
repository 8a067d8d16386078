"""How alarms reach a person, and the one alarm that needs the clock."""
