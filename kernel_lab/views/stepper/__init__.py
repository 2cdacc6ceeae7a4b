"""The stepper, as a widget and as a page."""
