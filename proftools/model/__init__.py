"""The data model that all readers produce and all writers consume."""
