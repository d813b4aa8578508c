"""Everything that runs on Ray: start-up, resources, Ray Train and its storage."""
