"""What is the conjugate prior of a family that the user defines?"""
