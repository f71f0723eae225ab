// Package providers makes a [model.Provider] from configuration, and fits each request to what its model accepts.
//
// # Adding a compatible service
//
// A service that speaks a protocol which is already here is one entry of the table in services.go. The entry gives
// its name, its hosts, its address and variables, and any [model.Quirks]. Without an entry, a user can still
// reach it by giving a type and a base_url. To list its models' prices, also name it in ../catalog/generate.
//
// # Adding a wire protocol
//
// A new protocol is one folder beside openaichat and one entry of the table in protocols.go. The folder holds
// request.go, which writes the body, and stream.go, which decodes the reply; package wire describes the steps.
// The tests then require two more things: the protocol's name in the configuration's list of types, and its
// server side in package scripted, against which the shared scenarios run.
//
// # Other tables
//
// quirks.go lists the quirks that go with a family of models at any service, routes.go says which protocol
// a cloud uses for which models, and remedies.go lists the changes to try when a provider rejects a request.
package providers
