"""What is computed: te definitions, free of any schedule or instruction set."""
