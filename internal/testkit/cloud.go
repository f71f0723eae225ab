package testkit

import (
	"os"
	"regexp"
	"strings"
)

// NoCloud returns NAME=value entries that keep the AWS, Azure and Google libraries from finding any credential,
// whether in the developer's files or at a metadata service.
func NoCloud() []string {
	return []string{
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
		// Once a file is named, Google's library looks nowhere else.
		"GOOGLE_APPLICATION_CREDENTIALS=/no/such/credentials.json",
	}
}

// LeaveClouds removes the clouds' variables from this process, and sets those of [NoCloud]. It is for TestMain.
func LeaveClouds() {
	clouds := regexp.MustCompile(`^(AWS|AZURE|GOOGLE|GCE|IDENTITY|IMDS|MSI|MSAL)_`)
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if clouds.MatchString(name) {
			_ = os.Unsetenv(name) // It fails only for an invalid name.
		}
	}
	for _, entry := range NoCloud() {
		name, value, _ := strings.Cut(entry, "=")
		_ = os.Setenv(name, value) // It fails only for an invalid name.
	}
}
