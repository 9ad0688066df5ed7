"""What does each stair hold, maximise, integrate and sample, and which PyMC model says so?"""
