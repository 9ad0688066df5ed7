"""How is a row, or a variable, distributed?"""
