"""The application: it assembles the features, and gives both protocol faces one facade. It knows no wire protocol."""
