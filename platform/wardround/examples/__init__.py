"""What a scenario gives the platform, and how its examples become a model's inputs."""
