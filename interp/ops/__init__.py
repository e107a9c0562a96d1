"""What each operator means. Every module below this package registers its operators."""
