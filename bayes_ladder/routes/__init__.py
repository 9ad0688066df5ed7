"""How is θ integrated out?"""
