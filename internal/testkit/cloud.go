package testkit

import (
	"os"
	"regexp"
	"strings"
)

// NoCloud returns NAME=value entries under which no cloud's library finds a credential, reads the developer's
// own, or looks for a metadata service.
func NoCloud() []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
		"GOOGLE_APPLICATION_CREDENTIALS=/no/such/credentials.json", // once a file is named, the search ends there
	}
}

// LeaveClouds removes the clouds' variables from this process, and sets those of [NoCloud]. It is for TestMain.
func LeaveClouds() {
	clouds := regexp.MustCompile(`^(AWS|AZURE|GOOGLE|GCE|IDENTITY|IMDS|MSI|MSAL)_`)
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); clouds.MatchString(name) {
			_ = os.Unsetenv(name) // the name is valid
		}
	}
	for _, entry := range NoCloud() {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // so is this one
	}
}
