"""What is a formula of numbers? Inert trees over columns, constants and variables."""
