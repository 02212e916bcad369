"""The results of the doctor's checks."""

import ipaddress
from typing import Literal, NamedTuple


class DoctorFinding(NamedTuple):
    """The result of one check. `advice` is the recommended fix for a warning or a problem."""

    level: Literal["ok", "warning", "problem"]
    text: str
    advice: str | None = None


def report_ok(text: str) -> DoctorFinding:
    """Return a finding for a check that passed."""
    return DoctorFinding("ok", text)


def report_warning(text: str, advice: str) -> DoctorFinding:
    """Return a finding that does not affect the doctor's exit status."""
    return DoctorFinding("warning", text, advice)


def report_problem(text: str, advice: str) -> DoctorFinding:
    """Return a finding that makes the doctor exit with status 1."""
    return DoctorFinding("problem", text, advice)


def find_advice(error: object, advice_by_substring: dict[str, str], default: str) -> str:
    """Return the advice for the first substring that occurs in the lower-cased `error`, or `default`."""
    return next(
        (advice for substring, advice in advice_by_substring.items() if substring in str(error).lower()),
        default,
    )


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or "localhost"."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
