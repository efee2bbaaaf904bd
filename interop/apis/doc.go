// Package apis tests the built-in protocols with real SDKs and servers: healthy,
// and with a server that dies behind nginx.
package apis
