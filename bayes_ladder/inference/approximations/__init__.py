"""How is stair 5 approximated without NUTS?"""
