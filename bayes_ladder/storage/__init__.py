"""How is a result saved and loaded?"""
