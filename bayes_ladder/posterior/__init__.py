"""What does a fit say?"""
