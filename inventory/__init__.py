"""Owns products and their stock."""
