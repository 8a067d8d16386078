"""One line for each event, on standard error: for people at a terminal, and as JSON anywhere else."""

import logging
import sys

import structlog

QUIET = logging.CRITICAL


def configure(level: int = logging.INFO) -> None:
    stamps: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        structlog.processors.format_exc_info,  # Plain tracebacks: those with local variables could show a secret.
    ]
    renderer: structlog.typing.Processor = structlog.processors.JSONRenderer()
    if sys.stderr.isatty():
        renderer = structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
    structlog.configure(
        processors=[*stamps, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processor=renderer, foreign_pre_chain=stamps))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)


def configure_as_library() -> None:
    """Hand the events to the program's own `logging`, unless it has set up structlog. That would print them all."""
    if not structlog.is_configured():
        processors = [structlog.processors.format_exc_info, structlog.processors.LogfmtRenderer()]
        structlog.configure(processors, logger_factory=structlog.stdlib.LoggerFactory())  # type: ignore[arg-type]
