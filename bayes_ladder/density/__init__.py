"""What is the joint log density, with its derivatives?"""
