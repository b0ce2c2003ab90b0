"""Other libraries' interfaces, as `pack.emll`, `pack.tflite` and so on. Each calls its C view."""
