"""Graphics chips, through OpenCL. Only a model that uses one imports this package."""
