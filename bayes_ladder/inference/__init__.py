"""How is a stair solved?"""
