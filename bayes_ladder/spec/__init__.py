"""Declaring a model. Nothing here touches data or imports PyMC."""
