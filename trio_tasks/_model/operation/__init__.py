"""What a user says of an endpoint."""
