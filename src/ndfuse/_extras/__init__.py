"""What NumPy users expect beyond the Array API standard, composed from the operations."""
