"""A model as one self-contained web page."""

from interp.tools.report.page import Column, write_report

__all__ = ["Column", "write_report"]
