"""What the families of ops share. No op is defined here."""
