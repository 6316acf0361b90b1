"""Judging several models side by side: size, speed, a text, and multiple-choice questions."""
