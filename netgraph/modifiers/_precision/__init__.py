"""The modifiers that lower a net's precision, and check the result on samples."""
