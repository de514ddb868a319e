"""Plots, the HTML report, and the text that the terminal and the report share."""
