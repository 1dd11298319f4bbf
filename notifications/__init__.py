"""Mails customers about their orders. No other service knows that it exists."""
