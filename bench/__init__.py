"""Times ybload beside other loaders: python -m bench --help"""
