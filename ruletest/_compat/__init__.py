"""What the engines' own checkers are asked, and how ruletest answers. Each engine's part lies with its backend."""

from .requests import ATOL, ORIGINALS, RTOL, Answer, Default, Request, request_for

__all__ = ["ATOL", "ORIGINALS", "RTOL", "Answer", "Default", "Request", "request_for"]
