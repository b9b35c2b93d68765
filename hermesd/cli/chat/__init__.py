"""`hermesd chat`. What is finished goes to the terminal's scrollback; what still changes is drawn above the input."""
