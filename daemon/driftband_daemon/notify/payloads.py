"""A notification in the form that each kind of receiver takes."""

import html
import re
from typing import Any

import msgspec

from driftband.model.alarms import ALARMS
from driftband.model.settings import Settings
from driftband.model.times import SECOND, format_time, parse_time
from driftband_daemon.notify.notifications import Notification

# Alertmanager ends an alert by itself at `endsAt`. This is long, so that an outage here does not look like a recovery.
LIFETIME = 3600 * SECOND
SLACK_CHARACTERS = 3000  # In one text object.

Document = dict[str, Any]


def webhook(notification: Notification, settings: Settings) -> Document:
    return msgspec.structs.asdict(notification) | {
        "severity": _severity(notification),
        "labels": _own_labels(notification, settings),
        "url": _link(notification, settings),
        "runbook_url": _runbook(notification, settings),
    }


def alertmanager(notification: Notification, settings: Settings, now: int) -> Document:
    """One alert for `POST /api/v2/alerts`."""
    name, severity = ALARMS[notification.alarm].rule, _severity(notification)
    labels = {"alertname": name, "severity": severity, "stream": notification.stream, "alarm": notification.alarm}
    labels |= _own_labels(notification, settings)
    runbook = _runbook(notification, settings)
    annotations = {"summary": notification.summary, "runbook": runbook, "runbook_url": runbook, "id": notification.id}
    # Imported history, or a clock since set back, can date an episode ahead; Alertmanager would then not end it.
    ends = min(parse_time(notification.ended_at), now) if notification.ended_at else now + LIFETIME
    ends = now if notification.severity == "off" else ends  # It was turned off while it fired.
    link = _link(notification, settings)
    return {
        "labels": labels | ({"subject": notification.subject} if notification.subject else {}),
        "annotations": annotations | ({"resolution": notification.resolution} if notification.resolution else {}),
        "startsAt": format_time(min(parse_time(notification.started_at), now)),
        "endsAt": format_time(ends),
    } | ({"generatorURL": link} if link else {})


def slack(notification: Notification, settings: Settings) -> Document:
    """A message for an incoming webhook. Series and labels are users' text, so they appear only as plain text."""
    state = f"Firing ({_severity(notification)})" if notification.firing else "Resolved"
    labels = ", ".join(f"{name}={value}" for name, value in _own_labels(notification, settings).items())
    where = f"{notification.stream} ({labels})" if labels else notification.stream
    text = _literal(f"{state}: {notification.alarm} in {where}. {notification.resolution or notification.summary}")
    changed_at = (notification.ended_at or notification.started_at)[:19]
    footer = [_plain(f"{'Since' if notification.firing else 'Ended'} {changed_at}Z, {notification.id}")]
    if link := _link(notification, settings):
        footer.append({"type": "mrkdwn", "text": f"<{html.escape(link, quote=False)}|Open in driftband>"})
    footer.append({"type": "mrkdwn", "text": f"<{_runbook(notification, settings)}|Runbook>"})
    return {
        # For push notifications, and for Slack's imitators, some of which would act on a bare @channel.
        "text": text.replace("@", "@\N{ZERO WIDTH SPACE}"),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [{"type": "section", "text": _plain(text)}, {"type": "context", "elements": footer}],
    }


def _severity(notification: Notification) -> str:
    own = notification.severity
    return own if own and own != "off" else ALARMS[notification.alarm].severity


def _own_labels(notification: Notification, settings: Settings) -> dict[str, str]:
    return settings.notify.labels | notification.labels


def _link(notification: Notification, settings: Settings) -> str | None:
    public_url = settings.server.public_url
    return f"{public_url.rstrip('/')}/#/streams/{notification.stream}" if public_url else None


def _runbook(notification: Notification, settings: Settings) -> str:
    return f"{settings.server.runbook_url()}#{ALARMS[notification.alarm].rule.lower()}"


def _literal(text: str) -> str:
    """On one line, with Slack's three control characters escaped, and not cut within an escape."""
    escaped = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"&\w*$", "", escaped[:SLACK_CHARACTERS])


def _plain(text: str) -> Document:
    return {"type": "plain_text", "text": text, "emoji": False}
