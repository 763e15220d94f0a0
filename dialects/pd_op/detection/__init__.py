"""The ops of object detection."""
