"""Does a fit agree with an answer that was computed another way?"""
