"""Every option, declared once. The commands, man pages and option reference are built from here."""
