"""Users' tables: from files and databases to columns, and from columns to a graph."""
