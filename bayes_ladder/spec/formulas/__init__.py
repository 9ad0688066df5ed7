"""What does a formula's text mean?"""
