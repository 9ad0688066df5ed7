"""What are the columns of a formula, and the priors that suit them?"""
