"""Speed, memory and traffic. Run scripts/benchmark."""
