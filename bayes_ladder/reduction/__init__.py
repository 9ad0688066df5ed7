"""Which sums of a table in an engine can stand for its rows?"""
