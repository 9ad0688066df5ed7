"""How are the effects of a grouping related?"""
