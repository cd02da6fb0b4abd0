"""What cells mean. Each reading is fitted once and stored, and then only applied."""
