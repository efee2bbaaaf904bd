// Package web tests the JavaScript client, the chat example and the chat guide
// against the real relay, in Node and in Chromium. Run "npm ci" here first.
package web
