package web

// Routes is open to the tests that run the whole service, which cannot be in this package.
var Routes = routes
