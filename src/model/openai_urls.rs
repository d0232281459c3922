//! Where OpenAI's two APIs are under a base URL, also on Azure and on compatible servers.

use url::Url;

use super::settings::Api;

const DEPLOYMENTS: &str = "/openai/deployments/";
const AZURE_HOSTS: &[&str] = &[".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"];
/// Azure's dated API versions have Responses from this one on.
const FIRST_VERSION_WITH_RESPONSES: &str = "2025-03";

pub fn is_azure(base: &Url) -> bool {
    has_azure_host(base) || base.path().contains(DEPLOYMENTS) || api_version(base).is_some()
}

/// The deployment that an Azure URL names.
pub fn deployment(base: &Url) -> Option<&str> {
    base.path().split_once(DEPLOYMENTS)?.1.split('/').next()
}

pub fn names_responses(base: &Url) -> bool {
    base.path().trim_end_matches('/').ends_with("/responses")
}

pub fn locate(base: &Url, api: Api, model: &str) -> Url {
    let path = base.path().trim_end_matches('/');
    let given_root = path.strip_suffix("/chat/completions").or(path.strip_suffix("/responses"));
    // Compatible servers have versions of their own, such as /v1beta/openai and /api/paas/v4.
    let has_version = path.split('/').any(|part| matches!(part.as_bytes(), [b'v', b'0'..=b'9', ..]));
    let resource = path.strip_suffix("/openai").or(path.is_empty().then_some(""));
    let root = match (given_root, resource) {
        (Some(root), _) => root.into(),
        _ if has_version || path.contains(DEPLOYMENTS) => path.into(),
        (_, Some(resource)) if api_version(base).is_some() => format!("{resource}{DEPLOYMENTS}{model}"),
        (_, Some(resource)) if has_azure_host(base) => format!("{resource}/openai/v1"),
        _ => format!("{path}/v1"),
    };
    let mut url = base.clone();
    match (api, root.split_once(DEPLOYMENTS)) {
        (Api::Responses, Some((resource, _))) => locate_azure_responses(&mut url, resource),
        (Api::Responses, None) => url.set_path(&format!("{root}/responses")),
        _ => url.set_path(&format!("{root}/chat/completions")),
    }
    url
}

/// Azure serves Responses for a whole resource, and not under a deployment.
fn locate_azure_responses(url: &mut Url, resource: &str) {
    if api_version(url).is_some_and(|version| *version >= *FIRST_VERSION_WITH_RESPONSES) {
        return url.set_path(&format!("{resource}/openai/responses"));
    }
    let others: Vec<_> = url.query_pairs().into_owned().filter(|(name, _)| name != "api-version").collect();
    url.set_path(&format!("{resource}/openai/v1/responses"));
    url.set_query(None);
    if !others.is_empty() {
        url.query_pairs_mut().extend_pairs(others);
    }
}

fn has_azure_host(url: &Url) -> bool {
    url.host_str().is_some_and(|host| AZURE_HOSTS.iter().any(|suffix| host.ends_with(suffix)))
}

/// Azure's dated API version, such as 2024-10-21.
fn api_version(url: &Url) -> Option<String> {
    let (_, version) = url.query_pairs().find(|(name, _)| name == "api-version")?;
    version.starts_with(|first: char| first.is_ascii_digit()).then(|| version.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_azure_host_needs_no_path() {
        for (base, chat, responses) in [
            ("", "/openai/v1/chat/completions", "/openai/v1/responses"),
            ("/openai/", "/openai/v1/chat/completions", "/openai/v1/responses"),
            ("?api-version=2024-10-21", "/openai/deployments/m/chat/completions", "/openai/v1/responses"),
        ] {
            let base = Url::parse(&format!("https://shop.openai.azure.com{base}")).unwrap();
            assert_eq!(locate(&base, Api::Chat, "m").path(), chat);
            assert_eq!(locate(&base, Api::Responses, "m").path(), responses);
        }
    }
}
