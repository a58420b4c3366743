"""One self-contained page of evidence for a certificate."""

from edgepacb_server.report.page import write_report

__all__ = ["write_report"]
