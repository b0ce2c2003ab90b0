"""What each kernel computes and how, in TVM."""
