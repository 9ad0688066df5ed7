"""How is a large, sparse normal system factored and solved?"""
